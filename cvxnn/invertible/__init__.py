from cvxnn.invertible.network import InvertibleResNet
