"""TC-Bot's movie-ticket task (Li et al. 2016), at the level of dialogue acts."""
