"""The built-in trials. They use the public interface alone, and so serve as examples of it."""
