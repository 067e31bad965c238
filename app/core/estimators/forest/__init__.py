"""The stratified random forest of Ye, Wu, Huang, Ng and Li (Pattern Recognition, 2013)."""
