"""The pages, and the forms that they send: one blueprint a module."""
