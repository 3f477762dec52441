"""Whether a challenger replaces the champion: the images, the contest, the rule and the registry."""
