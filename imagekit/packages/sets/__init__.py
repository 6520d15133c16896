"""Reading and comparing package sets, whichever tool wrote them."""
