package catalog

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/apache/iceberg-go"
	icecatalog "github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"
	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/conn/tlsconfig"
)

// replyTimeout bounds the wait for a service that has taken a request and gone silent.
const replyTimeout = 2 * time.Minute

// RESTOptions say how to reach a REST catalog.
type RESTOptions struct {
	URL       string // up to /v1, with no login
	Warehouse string
	TLS       *tls.Config

	Token      string // a bearer token, or else
	Credential string // CLIENT:SECRET, for OAuth 2
	Scope      string
	TokenURL   *url.URL // nil if the catalog issues its own tokens
	// Cleartext lets the token or the secret go to another machine without TLS.
	Cleartext bool
}

// Guard refuses a peer that could be anyone, if there is a login to send.
func (o RESTOptions) Guard(peer *url.URL) error {
	if peer == nil || o.Token == "" && o.Credential == "" {
		return nil
	}
	return tlsconfig.GuardPassword(peer.Hostname(), peer.Scheme == "https", o.Cleartext, "https")
}

// A guarded transport also judges the peers that a catalog names, or redirects to.
type guarded struct {
	options RESTOptions
	next    http.RoundTripper
}

func (g guarded) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := g.options.Guard(r.URL); err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, retry.Permanent(err)
	}
	return g.next.RoundTrip(r)
}

type service struct {
	*rest.Catalog
	transport *http.Transport
}

// REST asks a catalog for its configuration.
func REST(ctx context.Context, o RESTOptions) (Catalog, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: o.TLS, TLSHandshakeTimeout: replyTimeout, ResponseHeaderTimeout: replyTimeout}
	c, err := rest.NewCatalog(ctx, "walrill", o.URL,
		rest.WithCustomTransport(guarded{o, transport}), rest.WithWarehouseLocation(o.Warehouse),
		rest.WithOAuthToken(o.Token), rest.WithCredential(o.Credential), rest.WithScope(o.Scope), rest.WithAuthURI(o.TokenURL),
		// Else a service that asks for signed requests would have the client search this machine for keys.
		rest.WithAwsConfig(aws.Config{Credentials: aws.CredentialsProviderFunc(refuseToSign)}),
	)
	if err != nil {
		transport.CloseIdleConnections()
		return nil, explain(fmt.Errorf("asking %s for its configuration: %w", o.URL, err))
	}
	return service{c, transport}, nil
}

func refuseToSign(context.Context) (aws.Credentials, error) {
	return aws.Credentials{}, retry.Permanent(errors.New("the catalog wants requests signed with AWS keys, and Walrill logs in only with OAuth 2 or a token"))
}

// refusedLogin matches OAuth's codes that no retry changes. iceberg-go gives only their text.
var refusedLogin = regexp.MustCompile(`\b(invalid_(client|grant|request|scope)|unauthorized_client|unsupported_grant_type)\b`)

func explain(err error) error {
	if errors.Is(err, rest.ErrUnauthorized) || errors.Is(err, rest.ErrForbidden) || errors.Is(err, rest.ErrOAuthError) && refusedLogin.MatchString(err.Error()) {
		return retry.Permanent(fmt.Errorf("%w; check the URL's client and secret, or its token, and their rights in the catalog", err))
	}
	return err
}

func (n Name) identifier() table.Identifier { return table.Identifier{n.Namespace, n.Table} }

func (s service) Load(ctx context.Context, name Name) (table.Metadata, error) {
	t, err := s.LoadTable(ctx, name.identifier())
	if err != nil {
		return nil, explain(err)
	}
	return t.Metadata(), nil
}

// provide makes a namespace. It looks first, since a login may lack the right to.
func (s service) provide(ctx context.Context, namespace string) error {
	exists, err := s.CheckNamespaceExists(ctx, table.Identifier{namespace})
	if err == nil && !exists {
		err = s.CreateNamespace(ctx, table.Identifier{namespace}, iceberg.Properties{})
	}
	if errors.Is(err, icecatalog.ErrNamespaceAlreadyExists) {
		return nil
	}
	return explain(err)
}

func (s service) Create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (table.Metadata, error) {
	if err := s.provide(ctx, name.Namespace); err != nil {
		return nil, err
	}
	t, err := s.CreateTable(ctx, name.identifier(), schema, icecatalog.WithProperties(properties))
	if err != nil {
		return nil, explain(err)
	}
	return t.Metadata(), nil
}

func (s service) Commit(ctx context.Context, name Name, requirements []table.Requirement, updates []table.Update) (table.Metadata, error) {
	metadata, _, err := s.CommitTable(ctx, name.identifier(), requirements, updates)
	return metadata, explain(err)
}

func (s service) Rename(ctx context.Context, from, to Name) error {
	if err := s.provide(ctx, to.Namespace); err != nil {
		return err
	}
	_, err := s.RenameTable(ctx, from.identifier(), to.identifier())
	if errors.Is(err, rest.ErrEndpointNotSupported) {
		return errors.ErrUnsupported
	}
	return explain(err)
}

func (s service) Close() error {
	defer s.transport.CloseIdleConnections()
	return s.Catalog.Close()
}
