"""The built-in kinds. They only measure; imagekit applies the checks to what they report."""
