# Builds an AMI that holds etcdboot. From the repository's root:
#
#   make package
#   packer init images/packer
#   packer build -var region=eu-west-1 -var package=dist/etcdboot_VERSION_amd64.deb images/packer

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "region" {
  type = string
}

variable "package" {
  type        = string
  description = "The .deb that `make package` wrote for this architecture."
}

variable "arch" {
  type        = string
  default     = "amd64"
  description = "amd64 or arm64."
}

source "amazon-ebs" "debian" {
  region        = var.region
  ami_name      = "etcdboot-${var.arch}-{{timestamp}}"
  instance_type = var.arch == "arm64" ? "t4g.small" : "t3.small"
  ssh_username  = "admin"
  imds_support  = "v2.0"

  ssh_clear_authorized_keys = true

  source_ami_filter {
    owners      = ["136693071363"] # Debian
    most_recent = true
    filters = {
      name                = "debian-12-${var.arch}-*"
      root-device-type    = "ebs"
      virtualization-type = "hvm"
    }
  }
}

build {
  sources = ["source.amazon-ebs.debian"]

  provisioner "file" {
    source      = var.package
    destination = "/tmp/etcdboot.deb"
  }

  # provision.sh erases cloud-init's state, so cloud-init must have finished. 2 means warnings.
  provisioner "shell" {
    inline           = ["cloud-init status --wait"]
    valid_exit_codes = [0, 2]
  }

  provisioner "shell" {
    script          = "${path.root}/../provision.sh"
    execute_command = "sudo sh '{{ .Path }}' /tmp/etcdboot.deb"
  }
}
