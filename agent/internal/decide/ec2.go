package decide

// MayAskEC2 says whether EC2's metadata service may be asked for a region or credentials. Elsewhere its address
// is anybody's. configured is what the platform setting says of being on AWS, and unknown where it leaves that open.
func MayAskEC2(configured Answer, detected bool) bool {
	return configured == Yes || configured == Unknown && detected
}
