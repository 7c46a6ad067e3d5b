"""Plans a request without torch, then trains and tests whatever the database does not hold yet."""

# Part of every entry's identity. Raise it when a change to the engine or to `mmbench.ops` could move a score.
ENGINE_VERSION = 1
