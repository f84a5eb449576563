package s3bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/conn/tlsconfig"
)

// Config says where a bucket is. A parameter of the URL overrides its field,
// and a field its environment variable.
type Config struct {
	// URL is s3://BUCKET/PREFIX, or s3://KEY:SECRET@BUCKET/PREFIX. Without a key
	// in it, the first of these that is set gives the credentials:
	// AWS_ACCESS_KEY_ID, AWS_PROFILE, AWS_WEB_IDENTITY_TOKEN_FILE, a container's
	// AWS_CONTAINER_CREDENTIALS variables, and the shared credentials file.
	URL string
	// Endpoint is the URL of a store other than Amazon's. The default is
	// AWS_ENDPOINT_URL_S3, or AWS_ENDPOINT_URL.
	Endpoint string
	// Region defaults to AWS_REGION, or AWS_DEFAULT_REGION.
	Region string
	// InstanceRole takes the credentials from an EC2 machine's metadata
	// service, which is otherwise never asked.
	InstanceRole bool
	// VirtualHost puts the bucket's name before the Endpoint's host, and not in the path.
	VirtualHost bool
}

// Validate returns any mistake in c.
func (c Config) Validate() error {
	_, err := New(c)
	return err
}

// settings is a Config with its URL and the environment read.
type settings struct {
	Config
	bucket, prefix string
	user           *url.Userinfo
	tls            tlsconfig.Files
	wantsTLS       bool // the URL has a parameter of it
}

func (c Config) read() (settings, error) {
	u, err := params.ParseURL(c.URL, "s3")
	if err != nil {
		return settings{}, err
	}
	s := settings{Config: c, bucket: u.Host, prefix: strings.Trim(u.Path, "/"), user: u.User}
	q := params.NewQuery(u)
	q.String("endpoint", &s.Endpoint)
	q.String("region", &s.Region)
	q.Bool("instance_role", &s.InstanceRole)
	q.Bool("virtual_host", &s.VirtualHost)
	s.tls.Read(q)
	s.wantsTLS = s.tls != tlsconfig.Files{}
	if err := q.Err(); err != nil {
		return s, err
	}
	if s3utils.CheckValidBucketName(s.bucket) != nil || strings.Contains(s.bucket, ":") {
		return s, fmt.Errorf("%w: it names no bucket; write s3://BUCKET/PREFIX, and the store's address as ?endpoint=https://HOST:PORT", params.ErrInvalid)
	}
	if s.prefix != "" {
		if !validName(s.prefix) {
			return s, fmt.Errorf("%w: no part of the prefix may be empty, . or ..; remove that part", params.ErrInvalid)
		}
		s.prefix += "/"
	}
	s.Endpoint = cmp.Or(s.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	s.Region = cmp.Or(s.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	s.tls.CA = cmp.Or(s.tls.CA, os.Getenv("AWS_CA_BUNDLE"))
	return s, nil
}

// attempts covers a connection that the store has closed. Outages are for the
// caller to retry, who can also report them.
const attempts = 3

func (s settings) client() (*minio.Core, *http.Transport, error) {
	endpoint, err := url.Parse(cmp.Or(s.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, nil, &params.Error{Name: "endpoint", Err: errors.New("write it as https://HOST:PORT, or with http://")}
	}
	if endpoint.Scheme == "http" && s.wantsTLS {
		return nil, nil, &params.Error{Name: "endpoint", Err: errors.New("with http:// the tls_ parameters would protect nothing; write https://")}
	}
	options := &minio.Options{Secure: endpoint.Scheme == "https", Region: s.Region, MaxRetries: attempts}
	if s.Endpoint != "" {
		// With no region the client would ask the store for it, which not all can answer.
		options.Region = cmp.Or(s.Region, s3utils.GetRegionFromURL(*endpoint), "us-east-1")
	}
	if s.VirtualHost {
		options.BucketLookup = minio.BucketLookupDNS
	}
	transport, err := minio.DefaultTransport(options.Secure)
	if err != nil {
		return nil, nil, err
	}
	if transport.TLSClientConfig, err = s.tls.Load(); err != nil {
		return nil, nil, err
	}
	options.Transport = transport
	provider, err := s.provider()
	if err != nil {
		return nil, nil, err
	}
	options.Creds = credentials.New(provider)
	core, err := minio.NewCore(endpoint.Host, options)
	return core, transport, err
}

// provider picks one origin of credentials. A chain would fall through to
// addresses that the user never named.
func (s settings) provider() (credentials.Provider, error) {
	set := func(name string) bool { return os.Getenv(name) != "" }
	secret, _ := s.user.Password()
	switch {
	case s.user != nil && secret == "":
		return nil, fmt.Errorf("%w: it has a key and no secret; write s3://KEY:SECRET@BUCKET/PREFIX", params.ErrInvalid)
	case s.user != nil:
		return &credentials.Static{Value: credentials.Value{AccessKeyID: s.user.Username(), SecretAccessKey: secret, SignerType: credentials.SignatureV4}}, nil
	case s.InstanceRole:
		return &credentials.IAM{}, nil
	case set("AWS_ACCESS_KEY_ID") != set("AWS_SECRET_ACCESS_KEY"):
		return nil, errors.New("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set; set both")
	case set("AWS_ACCESS_KEY_ID"):
		return &credentials.EnvAWS{}, nil
	case set("AWS_PROFILE"):
		return &credentials.FileAWSCredentials{}, nil
	case set("AWS_WEB_IDENTITY_TOKEN_FILE"), set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), set("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
		return &credentials.IAM{}, nil // with one of these it leaves the metadata service alone
	}
	home, _ := os.UserHomeDir()
	if _, err := os.Stat(cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(home, ".aws", "credentials"))); err == nil {
		return &credentials.FileAWSCredentials{}, nil
	}
	return nil, fmt.Errorf("s3://%s has no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or on EC2 add instance_role=true to the URL", s.bucket)
}
