"""Functions from functions: `grad`, `jvp`, `vjp`, `jacobian` and `vmap`. They nest in any order."""
