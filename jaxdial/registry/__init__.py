"""Tasks, learners and run folders by name."""
