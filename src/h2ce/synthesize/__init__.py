"""Rule-labelled training requests from a catalogue of places."""
