#!/usr/bin/env bash
# Start a throw-away SeaweedFS as an S3 store with the bucket "test"; launch.sh
# says how. Its other servers take the seven ports from PORT + 10000. TERM takes
# twenty seconds, so stop it with KILL.
# shellcheck source=scripts/servers/launch.sh
. "$(dirname "$0")/launch.sh"

server=$prefix/bin/weed
enter "$server" weed.pid

export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=testsecret TMPDIR=$dir/tmp
endpoint=http://127.0.0.1:$port inner=$((port + 10000))

# s3 METHOD PATH prints the status of a request with no body.
s3() {
	curl -s --noproxy '*' -m 20 -o /dev/null -w '%{http_code}' -X "$1" -H 'Content-Length: 0' \
		--aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
		-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$endpoint/$2"
}

ready() { [[ $(s3 PUT test) =~ 200|409 && $(s3 PUT test/ready) = 200 ]]; }

# It makes these wherever TMPDIR points, and KILL leaves them. scripts/test removes them.
printf '/tmp/seaweedfs-%s-grpc-%d.sock\n' master $((inner + 1)) volume $((inner + 3)) filer $((inner + 5)) s3 $((inner + 6)) >sockets

# Without -ip it takes the machine's outward address.
launch ready KILL "$server" server -dir="$dir/data" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
	-master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=256 -volume.max=200 -volume.preStopSeconds=0 \
	-master.port="$inner" -master.port.grpc=$((inner + 1)) -volume.port=$((inner + 2)) -volume.port.grpc=$((inner + 3)) \
	-filer.port=$((inner + 4)) -filer.port.grpc=$((inner + 5)) -filer.localSocket="$dir/tmp/filer.sock" \
	-s3 -s3.port="$port" -s3.port.grpc=$((inner + 6)) -s3.port.iceberg=0 -s3.localSocket="$dir/tmp/s3.sock" "$@"
echo "s3://$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY@test?endpoint=$endpoint"
