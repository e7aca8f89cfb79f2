<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="rdmalab" tests="2" skipped="0" failures="0" errors="0">
    <testsuite name="rxe on lab" tests="2" skipped="0" errors="0" failures="0">
        <testcase name="canary" classname="rdmalab">
            <system-out>it reported both canaries</system-out>
        </testcase>
        <testcase name="alloc_pd" classname="rdmalab">
            <system-out>9156 to 9156 instructions: 0.00% (-0.03 to 0.03), with a threshold of 1.00%</system-out>
        </testcase>
    </testsuite>
</testsuites>
