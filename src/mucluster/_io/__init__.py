"""The only code that knows MuData and AnnData: choose and pair the inputs, write and read results."""
