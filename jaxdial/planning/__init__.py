"""Planning in games against a partner whose goal is hidden."""
