"""Users' files of places, requests and labels, and the labels that we make from them."""
