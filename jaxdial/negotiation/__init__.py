"""Deal or No Deal (Lewis et al. 2017; Jang et al. 2020): the game, its models and learners."""
