package kopslab

import (
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
)

// controlPlanePolicy is the part of kops's that the fake has calls for. Its conditions are on tags that every volume here has.
func controlPlanePolicy(clusters []Key) awsfake.Policy {
	const bucket = "arn:aws:s3:::" + Bucket
	var stores []awsfake.Text
	for _, key := range clusters {
		stores = append(stores, awsfake.Text(bucket+"/"+storePrefix(key)+"/*"))
	}
	return awsfake.Policy{Statement: []awsfake.Statement{
		{Resource: []awsfake.Text{"*"}, Action: []awsfake.Text{
			"ec2:AttachVolume", "ec2:DescribeInstances", "ec2:DescribeTags", "ec2:DescribeVolumes",
			"autoscaling:DescribeAutoScalingInstances", "autoscaling:CompleteLifecycleAction",
		}},
		{Resource: []awsfake.Text{bucket}, Action: []awsfake.Text{"s3:ListBucket"}},
		{Resource: []awsfake.Text{bucket + "/" + ClusterName + "/*"}, Action: []awsfake.Text{"s3:GetObject"}},
		{Resource: stores, Action: []awsfake.Text{"s3:PutObject", "s3:DeleteObject"}},
	}}
}

// authorizer holds AccessKey to the same policy, and to S3.
func (s *Site) authorizer(o Options) func(awsfake.Call) bool {
	policy := controlPlanePolicy(o.Clusters)
	return func(call awsfake.Call) bool {
		isS3, byKey := strings.HasPrefix(call.Action, "s3:"), call.Instance == AccessKey
		if policy.Allows(call) && (isS3 == byKey || isS3 && o.RoleForStore) {
			return true
		}
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.denied = append(s.denied, call)
		return false
	}
}

// Denied returns the calls that kops's policy has refused.
func (s *Site) Denied() []awsfake.Call {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.denied)
}
