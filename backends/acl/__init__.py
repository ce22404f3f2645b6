"""The `acl-neon` and `acl-cl` targets. `target` writes their folders, and `build` loads them."""
