# Reboots the hosts of the group etcd, each once etcd can spare it:
#
#   ansible-playbook -i INVENTORY images/reboots/ansible.yaml
- name: Reboot etcd nodes
  hosts: etcd
  become: true
  gather_facts: false
  # Ansible finishes a task on every host of a batch before the next task.
  # In a larger batch, the host with the lock would wait for those that wait for it.
  serial: 1
  vars:
    etcdboot: etcdboot # /opt/bin/etcdboot, if Ignition installed the binary
  tasks:
    - name: Wait until etcd can spare this node
      ansible.builtin.command: "{{ etcdboot }} maintenance begin --timeout 30m"

    # Put your own work here. If it fails, the node keeps the lock until you run 'etcdboot maintenance end'.

    - name: Reboot
      ansible.builtin.reboot:

    - name: Wait until its members vote
      ansible.builtin.command: "{{ etcdboot }} wait --timeout 30m"
      changed_when: false
