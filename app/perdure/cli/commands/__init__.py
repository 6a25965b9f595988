"""One module or package for each command or group, with a `register(app)`.

All of them are imported for every command, so each imports the engine inside its functions.
"""
