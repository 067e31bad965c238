"""The redundancy-partition SVM ensemble of Piao et al. (2015)."""
