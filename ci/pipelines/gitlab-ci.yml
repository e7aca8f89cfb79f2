# Gates a change on the tracer's overhead. Copy it into .gitlab-ci.yml.
overhead-gate:
  image: rust:1-bookworm
  timeout: 1h
  variables:
    # GitLab caches only paths inside the project.
    RDMALAB_CACHE: $CI_PROJECT_DIR/.rdmalab-cache
  cache:
    # rdmalab keys the kernels inside by source and config, so a stale cache costs only a build.
    key:
      prefix: rdmalab-kernel
      files: [harness/kernel/lab/lab.config]
    paths: [.rdmalab-cache]
    when: always
  script:
    - ci/install
    - ci/build
    - target/release/rdmalab gate --out gate
  artifacts:
    when: always
    expose_as: overhead gate
    paths: [gate/]
    reports:
      junit: gate/junit.xml
