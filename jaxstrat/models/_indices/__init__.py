"""The few linear indices through which a model sees its parameters. docs/method.md has the idea."""
