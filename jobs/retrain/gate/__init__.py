"""Whether a challenger replaces the champion: the contest, the rule and the record of decisions."""
