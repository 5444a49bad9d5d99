"""Moving a namespace from one control plane to another. The gateway itself imports none of this."""
