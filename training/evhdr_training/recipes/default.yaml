# From scratch on one GPU. Every key has its default value; docs/recipes.md lists them.
