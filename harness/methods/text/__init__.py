"""Language models, which read each row as text, and the views made from them."""
