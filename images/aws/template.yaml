AWSTemplateFormatVersion: "2010-09-09"
Description: Three etcd members run by etcdboot. Each has a volume and an address that outlive its instance.

Parameters:
  ImageId:
    Type: AWS::EC2::Image::Id
    Description: An AMI with etcdboot installed. Changing it replaces the instances one at a time.
  InstanceType:
    Type: String
    Default: m7i.large
  VpcId:
    Type: AWS::EC2::VPC::Id
  SubnetA:
    Type: AWS::EC2::Subnet::Id
    Description: Member a's subnet. It must reach EC2, Auto Scaling, CloudFormation, SSM and S3, through NAT or endpoints.
  ZoneA:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The zone of SubnetA.
  SubnetB:
    Type: AWS::EC2::Subnet::Id
    Description: Member b's subnet. It must reach EC2, Auto Scaling, CloudFormation, SSM and S3, through NAT or endpoints.
  ZoneB:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The zone of SubnetB.
  SubnetC:
    Type: AWS::EC2::Subnet::Id
    Description: Member c's subnet. It must reach EC2, Auto Scaling, CloudFormation, SSM and S3, through NAT or endpoints.
  ZoneC:
    Type: AWS::EC2::AvailabilityZone::Name
    Description: The zone of SubnetC.
  ClientSecurityGroup:
    Type: AWS::EC2::SecurityGroup::Id
    Description: Its members may reach etcd's client port.
  KeyName:
    Type: String
    Default: ""
    Description: An EC2 key pair to log in with. Changing it replaces the instances one at a time.
  SSHSecurityGroup:
    Type: String
    Default: ""
    AllowedPattern: "(sg-[0-9a-f]+)?"
    Description: Its members may reach port 22. If empty, nothing may.
  CAPath:
    Type: String
    Default: etcdboot/main
    AllowedPattern: "[A-Za-z0-9_.-]+(/[A-Za-z0-9_.-]+)*"
    Description: The SSM parameters /CAPath/ca.crt and /CAPath/ca.key hold the CA.
  EtcdVersion:
    Type: String
    Default: "3.7"
    AllowedPattern: "v?3[.][0-9]+([.][0-9]+)?"
    Description: The AMI must hold this version. A minor upgrade happens only when this changes.
  VolumeSize:
    Type: Number
    Default: 32
    MinValue: 8
    Description: GiB. A filesystem grows to fit at the next boot.

Conditions:
  HasKey: {"Fn::Not": [{"Fn::Equals": [{Ref: KeyName}, ""]}]}
  HasSSH: {"Fn::Not": [{"Fn::Equals": [{Ref: SSHSecurityGroup}, ""]}]}

Resources:
  Backups:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          - {Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}
          - {Status: Enabled, Prefix: main/bundles/, ExpirationInDays: 30}

  Members:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: etcd members
      VpcId: {Ref: VpcId}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 2379, ToPort: 2379, SourceSecurityGroupId: {Ref: ClientSecurityGroup}}
  BetweenMembers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Agent, client and peer ports
      GroupId: {Ref: Members}
      SourceSecurityGroupId: {Ref: Members}
      IpProtocol: tcp
      FromPort: 2378
      ToPort: 2380
  SSH:
    Type: AWS::EC2::SecurityGroupIngress
    Condition: HasSSH
    Properties:
      Description: SSH
      GroupId: {Ref: Members}
      SourceSecurityGroupId: {Ref: SSHSecurityGroup}
      IpProtocol: tcp
      FromPort: 22
      ToPort: 22

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: ["sts:AssumeRole"], Principal: {Service: ec2.amazonaws.com}}
      Policies:
        # The statements of policy.json that this configuration needs.
        - PolicyName: etcdboot
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: FindMembers
                Effect: Allow
                Action: ["ec2:DescribeNetworkInterfaces", "ec2:DescribeTags", "ec2:DescribeVolumes"]
                Resource: ["*"]
              - Sid: ClaimMember
                Effect: Allow
                Action: ["ec2:AttachNetworkInterface", "ec2:AttachVolume"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:instance/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:network-interface/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:volume/*
                Condition:
                  StringEquals: {"aws:ResourceTag/etcdboot:stack": {Ref: "AWS::StackName"}}
              - Sid: UnlockVolume
                Effect: Allow
                Action: ["kms:CreateGrant"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:kms:*:*:key/*
                Condition:
                  Bool: {"kms:GrantIsForAWSResource": "true"}
                  StringLike: {"kms:ViaService": "ec2.*.amazonaws.com"}
              - Sid: SignalStack
                Effect: Allow
                Action: ["cloudformation:DescribeStacks", "cloudformation:SignalResource"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:cloudformation:*:*:stack/${AWS::StackName}/*
              - Sid: FindLifecycleState
                Effect: Allow
                Action: ["autoscaling:DescribeAutoScalingInstances"]
                Resource: ["*"]
              - Sid: CompleteLifecycleHook
                Effect: Allow
                Action: ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}-*
              - Sid: ReadCA
                Effect: Allow
                Action: ["ssm:GetParameter"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ssm:*:*:parameter/${CAPath}/ca.crt
                  - Fn::Sub: arn:${AWS::Partition}:ssm:*:*:parameter/${CAPath}/ca.key
              - Sid: ListBackups
                Effect: Allow
                Action: ["s3:ListBucket"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${Backups}
              - Sid: KeepBackups
                Effect: Allow
                Action: ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${Backups}/*
  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [{Ref: Role}]

  Launch:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: {Ref: ImageId}
        InstanceType: {Ref: InstanceType}
        KeyName: {"Fn::If": [HasKey, {Ref: KeyName}, {Ref: "AWS::NoValue"}]}
        IamInstanceProfile: {Arn: {"Fn::GetAtt": [Profile, Arn]}}
        SecurityGroupIds: [{Ref: Members}]
        # The agent asks EC2 for its tags. With InstanceMetadataTags, a stack tag whose key has a space or a slash stops the launch.
        MetadataOptions: {HttpTokens: required}
        # Flatcar's Ignition passes over multipart user-data, and stops the boot at a bare #etcdboot.
        UserData:
          Fn::Base64:
            Fn::Sub: |
              MIME-Version: 1.0
              Content-Type: multipart/mixed; boundary="part"

              --part
              Content-Type: text/plain; charset="us-ascii"

              #etcdboot
              version: 1
              pki:
                caCert: ssm:///${CAPath}/ca.crt
                caKey: ssm:///${CAPath}/ca.key
              aws:
                interfaceTags: {"etcdboot:stack": "${AWS::StackName}"}
                terminationHook: etcdboot
                # Shorter than the groups' time-outs, so that the bundle is saved before the instance goes.
                signal: {cloudFormation: true, deadline: 12m}
              clusters:
                - name: main
                  members:
                    - {name: a, address: "${InterfaceA.PrimaryPrivateIpAddress}"}
                    - {name: b, address: "${InterfaceB.PrimaryPrivateIpAddress}"}
                    - {name: c, address: "${InterfaceC.PrimaryPrivateIpAddress}"}
                  volume:
                    tags: {"etcdboot:stack": "${AWS::StackName}"}
                    mountPoint: /mnt/etcd-main
                  etcd: {version: "${EtcdVersion}"}
                  backup: {store: "s3://${Backups}"}
              --part--

  # Each group depends on the one before, so that an update stops one member at a time.
  VolumeA:
    Type: AWS::EC2::Volume
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      AvailabilityZone: {Ref: ZoneA}
      Size: {Ref: VolumeSize}
      VolumeType: gp3
      Encrypted: true
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}}
        - {Key: "etcdboot:member", Value: a}
  InterfaceA:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: SubnetA}
      GroupSet: [{Ref: Members}]
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}}
        - {Key: "etcdboot:member", Value: a}
  GroupA:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: [VolumeA, BetweenMembers]
    CreationPolicy:
      ResourceSignal: {Count: 1, Timeout: PT20M}
    UpdatePolicy:
      AutoScalingRollingUpdate:
        # The old instance must go first: it holds the volume.
        MinInstancesInService: 0
        MaxBatchSize: 1
        WaitOnResourceSignals: true
        PauseTime: PT20M
        SuspendProcesses: [HealthCheck, ReplaceUnhealthy, AZRebalance, AlarmNotification, ScheduledActions]
    Properties:
      MinSize: "1"
      MaxSize: "1"
      DesiredCapacity: "1"
      LifecycleHookSpecificationList:
        # The agent's heartbeats hold the instance for up to 100 times this time-out. Without an agent it goes after one.
        - {LifecycleHookName: etcdboot, LifecycleTransition: "autoscaling:EC2_INSTANCE_TERMINATING", HeartbeatTimeout: 180, DefaultResult: CONTINUE}
      VPCZoneIdentifier: [{Ref: SubnetA}]
      LaunchTemplate:
        LaunchTemplateId: {Ref: Launch}
        Version: {"Fn::GetAtt": [Launch, LatestVersionNumber]}
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}, PropagateAtLaunch: true}
        - {Key: "etcdboot:role", Value: etcd, PropagateAtLaunch: true}
        - {Key: "etcdboot:member", Value: a, PropagateAtLaunch: true}

  VolumeB:
    Type: AWS::EC2::Volume
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      AvailabilityZone: {Ref: ZoneB}
      Size: {Ref: VolumeSize}
      VolumeType: gp3
      Encrypted: true
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}}
        - {Key: "etcdboot:member", Value: b}
  InterfaceB:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: SubnetB}
      GroupSet: [{Ref: Members}]
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}}
        - {Key: "etcdboot:member", Value: b}
  GroupB:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: [VolumeB, GroupA]
    CreationPolicy:
      ResourceSignal: {Count: 1, Timeout: PT20M}
    UpdatePolicy:
      AutoScalingRollingUpdate:
        # The old instance must go first: it holds the volume.
        MinInstancesInService: 0
        MaxBatchSize: 1
        WaitOnResourceSignals: true
        PauseTime: PT20M
        SuspendProcesses: [HealthCheck, ReplaceUnhealthy, AZRebalance, AlarmNotification, ScheduledActions]
    Properties:
      MinSize: "1"
      MaxSize: "1"
      DesiredCapacity: "1"
      LifecycleHookSpecificationList:
        # The agent's heartbeats hold the instance for up to 100 times this time-out. Without an agent it goes after one.
        - {LifecycleHookName: etcdboot, LifecycleTransition: "autoscaling:EC2_INSTANCE_TERMINATING", HeartbeatTimeout: 180, DefaultResult: CONTINUE}
      VPCZoneIdentifier: [{Ref: SubnetB}]
      LaunchTemplate:
        LaunchTemplateId: {Ref: Launch}
        Version: {"Fn::GetAtt": [Launch, LatestVersionNumber]}
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}, PropagateAtLaunch: true}
        - {Key: "etcdboot:role", Value: etcd, PropagateAtLaunch: true}
        - {Key: "etcdboot:member", Value: b, PropagateAtLaunch: true}

  VolumeC:
    Type: AWS::EC2::Volume
    DeletionPolicy: Snapshot
    UpdateReplacePolicy: Snapshot
    Properties:
      AvailabilityZone: {Ref: ZoneC}
      Size: {Ref: VolumeSize}
      VolumeType: gp3
      Encrypted: true
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}}
        - {Key: "etcdboot:member", Value: c}
  InterfaceC:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: SubnetC}
      GroupSet: [{Ref: Members}]
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}}
        - {Key: "etcdboot:member", Value: c}
  GroupC:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: [VolumeC, GroupB]
    CreationPolicy:
      ResourceSignal: {Count: 1, Timeout: PT20M}
    UpdatePolicy:
      AutoScalingRollingUpdate:
        # The old instance must go first: it holds the volume.
        MinInstancesInService: 0
        MaxBatchSize: 1
        WaitOnResourceSignals: true
        PauseTime: PT20M
        SuspendProcesses: [HealthCheck, ReplaceUnhealthy, AZRebalance, AlarmNotification, ScheduledActions]
    Properties:
      MinSize: "1"
      MaxSize: "1"
      DesiredCapacity: "1"
      LifecycleHookSpecificationList:
        # The agent's heartbeats hold the instance for up to 100 times this time-out. Without an agent it goes after one.
        - {LifecycleHookName: etcdboot, LifecycleTransition: "autoscaling:EC2_INSTANCE_TERMINATING", HeartbeatTimeout: 180, DefaultResult: CONTINUE}
      VPCZoneIdentifier: [{Ref: SubnetC}]
      LaunchTemplate:
        LaunchTemplateId: {Ref: Launch}
        Version: {"Fn::GetAtt": [Launch, LatestVersionNumber]}
      Tags:
        - {Key: "etcdboot:stack", Value: {Ref: "AWS::StackName"}, PropagateAtLaunch: true}
        - {Key: "etcdboot:role", Value: etcd, PropagateAtLaunch: true}
        - {Key: "etcdboot:member", Value: c, PropagateAtLaunch: true}

Outputs:
  Endpoints:
    Description: For --etcd-servers or ETCDCTL_ENDPOINTS.
    Value:
      Fn::Sub: https://${InterfaceA.PrimaryPrivateIpAddress}:2379,https://${InterfaceB.PrimaryPrivateIpAddress}:2379,https://${InterfaceC.PrimaryPrivateIpAddress}:2379
  Backups:
    Description: Snapshots, and the bundles of instances that failed.
    Value:
      Fn::Sub: s3://${Backups}/main/
