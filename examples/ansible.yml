# Installs shoal on the group `shoal`, and joins its hosts with one invitation. Its first host
# founds the cluster, unless it is a member already. Run it again for new hosts, or a new package.
#   ansible-playbook -i inventory -e deb=$PWD/shoal_0.1.0_amd64.deb ansible.yml
- name: Install shoal
  hosts: shoal
  become: true
  gather_facts: false
  serial: 1  # an upgrade restarts the agent
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ deb }}"
        dest: /var/cache/shoal.deb
        mode: "0644"

    - name: Install it
      ansible.builtin.apt:
        deb: /var/cache/shoal.deb
        update_cache: true
        install_recommends: true

    - name: Wait until an upgraded agent is ready
      ansible.builtin.command:
        cmd: shoal service install
        removes: /etc/systemd/system/shoal.service
      changed_when: false

- name: Make a cluster
  hosts: shoal
  become: true
  gather_facts: false
  vars:
    first: "{{ groups['shoal'] | first }}"
  tasks:
    - name: Found the cluster
      ansible.builtin.command: shoal init -o json
      when: inventory_hostname == first
      register: founded
      changed_when: founded.rc == 0 and (founded.stdout | from_json).changed

    - name: Start its first agent
      ansible.builtin.command: shoal service install -o json
      when: inventory_hostname == first
      register: started
      changed_when: started.rc == 0 and (started.stdout | from_json).changed

    - name: Make one invitation
      ansible.builtin.command: shoal invite --uses {{ ansible_play_hosts | length }} --ttl 10m
      delegate_to: "{{ first }}"
      run_once: true
      register: invitation
      changed_when: false
      no_log: true

    - name: Join
      ansible.builtin.command:
        cmd: shoal join --token-file - -o json
        stdin: "{{ invitation.stdout }}"
      register: joined
      changed_when: joined.rc == 0 and (joined.stdout | from_json).changed
      no_log: true

    - name: Start the agent
      ansible.builtin.command: shoal service install -o json
      register: started
      changed_when: started.rc == 0 and (started.stdout | from_json).changed
