"""`shapegrad check`: mypy with the plugin, and then the follower on what types cannot see."""
