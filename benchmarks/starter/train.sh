#!/usr/bin/env bash
# Train the starter further, and distil its cascade: train.sh PLACES_FOLDER WORK_FOLDER [OPTION...]
# The options go to `h2ce train` and `h2ce distill`, as `--device cuda` does. Run it again to resume.
