"""A whole system on one machine: `ebbtide up` and `ebbtide demo`."""
