"""The terms of the training loss, their total, and the class weights."""
