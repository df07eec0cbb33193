rules:
  - name: short-lived
    match: {workflow: short}
    expire_when: {older_than_days: 1}
