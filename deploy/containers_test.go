package deploy_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
)

// password is that of the tests' PostgreSQL servers.
const password = "cdc"

// lint runs somebody else's checker, which needs neither an engine nor a network.
func lint(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), filepath.Join(testenv.Require(t, "WALRILL_TEST_LINTERS_PREFIX"), "bin", program), args...)
	var complaints strings.Builder
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir(), "POSTGRES_PASSWORD=" + password}, &complaints
	out, err := cmd.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("%s: %v\n%s%s", program, err, out, &complaints)
	}
	return out
}

type service struct {
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Type, Source, Target string }
}

func TestContainers(t *testing.T) {
	var compose struct{ Services map[string]service }
	must(t, json.Unmarshal(lint(t, "docker-compose", "--file", "compose.yaml", "config", "--format", "json"), &compose))
	lint(t, "kubernetes-validate", "--strict", "kubernetes.yaml")

	// The tests' own servers have logical WAL, which the image's has not.
	server := testenv.StartServer(t, testenv.Postgres, append([]string{"-c", "wal_level=replica"}, compose.Services["source"].Command[1:]...)...)
	image := buildImage(t)
	t.Run("compose", func(t *testing.T) { runCompose(t, image, newShop(t, server, "composed"), compose.Services["walrill"]) })
	t.Run("kubernetes", func(t *testing.T) { runKubernetes(t, image, newShop(t, server, "scheduled")) })
}

// A shop is the two databases.
type shop struct {
	t              *testing.T
	source, target *pgtest.DB
}

func newShop(t *testing.T, server *testenv.Server, name string) shop {
	pgtest.At(t, server.URL).Exec("CREATE DATABASE " + name)
	s := shop{t, pgtest.At(t, strings.Replace(server.URL, "/postgres?", "/"+name+"?", 1)), pgtest.New(t)}
	s.source.Exec(read(t, "shop.sql"))
	return s
}

// point has a config file name these databases, and the tests' user.
func (s shop) point(config string) string {
	address := func(db *pgtest.DB) string {
		_, after, _ := strings.Cut(db.URL, "@")
		return "@" + after
	}
	return strings.NewReplacer("@source:5432/shop", address(s.source), "@target:5432/shop", address(s.target), "://walrill:", "://postgres:").Replace(config)
}

// order adds a row, and waits until the target is equal.
func (s shop) order(item string) {
	s.t.Helper()
	const all = "SELECT * FROM orders ORDER BY id"
	s.source.Exec("INSERT INTO orders (item) VALUES ('" + item + "')")
	want := s.source.Exec(all)
	eventually(s.t, "the target has "+item, func() bool {
		rows, _ := s.target.Try(all) // at first there is no table
		return strings.Join(rows, "\n") == want
	})
}

func runCompose(t *testing.T, image image, shop shop, walrill service) {
	var env, volumes []string
	files := map[string]string{}
	for name, value := range walrill.Environment {
		env = append(env, name+"="+value)
	}
	for _, v := range walrill.Volumes {
		if v.Type == "bind" {
			files[v.Target] = shop.point(read(t, v.Source))
		} else {
			volumes = append(volumes, v.Target)
		}
	}
	c := image.container(t, env, volumes, files)
	c.start(image.cmd...)
	shop.order("milk")
	c.answers("/readyz", "ok")
	c.answers("/metrics", `walrill_source_backlog_limit_bytes{source="shop"} 1.073741824e+10`)
	shop.order("sugar")

	commands := regexp.MustCompile(`compose.* exec walrill walrill (.*)`).FindAllStringSubmatch(read(t, "../docs/guides/containers.md"), -1)
	if len(commands) != 1 {
		t.Fatalf("the guide has %d commands for the container, and this test knows one", len(commands))
	}
	eventually(t, "the guide's status has the table", func() bool {
		return regexp.MustCompile(`public.orders +shop +STREAMING +[12] `).MatchString(c.exec(strings.Fields(commands[0][1])...))
	})

	c.stop()
	c.start(image.cmd...)
	shop.order("spoons")
}

// A manifest is the parts of kubernetes.yaml that a pod is made of.
type manifest struct {
	Data map[string]string
	Spec struct {
		Replicas int
		Template struct {
			Spec struct {
				Security struct {
					User int `yaml:"runAsUser"`
				} `yaml:"securityContext"`
				Containers []struct {
					Args   []string
					Env    []struct{ Name, Value string }
					Mounts []struct {
						Path     string `yaml:"mountPath"`
						ReadOnly bool   `yaml:"readOnly"`
					} `yaml:"volumeMounts"`
					Startup   probe `yaml:"startupProbe"`
					Liveness  probe `yaml:"livenessProbe"`
					Readiness probe `yaml:"readinessProbe"`
				}
			}
		}
	}
}

type probe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

func runKubernetes(t *testing.T, image image, shop shop) {
	var m manifest // each document fills in its own part
	for documents := yaml.NewDecoder(strings.NewReader(read(t, "kubernetes.yaml"))); ; {
		err := documents.Decode(&m)
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
	}
	if user := m.Spec.Template.Spec.Security.User; user != image.user {
		t.Errorf("the pods run as %d, and the image as %d", user, image.user)
	}
	spec := m.Spec.Template.Spec.Containers[0]

	store, err := url.Parse(testenv.SeaweedFS.URL(t))
	must(t, err)
	secret, _ := store.User.Password()
	variables := map[string]string{
		"SOURCE_PASSWORD": password, "TARGET_PASSWORD": password,
		"AWS_ACCESS_KEY_ID": store.User.Username(), "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": store.Query().Get("endpoint"),
	}
	for _, v := range spec.Env {
		variables[v.Name] = strings.Replace(v.Value, "example-bucket", store.Host+"/"+rand.Text(), 1)
	}
	var env, volumes []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
		for i := range spec.Args {
			spec.Args[i] = strings.ReplaceAll(spec.Args[i], "$("+name+")", variables[name])
		}
	}
	files := map[string]string{}
	for _, mount := range spec.Mounts {
		if !mount.ReadOnly {
			volumes = append(volumes, mount.Path)
			continue
		}
		for name, text := range m.Data {
			files[mount.Path+"/"+name] = shop.point(text)
		}
	}

	start := func(pod *container) {
		pod.start(spec.Args...)
		for _, p := range []probe{spec.Startup, spec.Liveness, spec.Readiness} {
			pod.answers(p.Get.Path, "200")
		}
	}
	pods := make([]*container, m.Spec.Replicas)
	for i := range pods {
		pods[i] = image.container(t, env, volumes, files)
		start(pods[i])
	}
	// A rolling update: each pod in turn is the writer, and is replaced.
	for _, item := range []string{"milk", "sugar"} {
		shop.order(item)
		writer := slices.IndexFunc(pods, func(pod *container) bool { return strings.Contains(pod.get("/metrics"), "\nwalrill_host_alive 1") })
		if writer < 0 {
			t.Fatal("no pod says that it writes")
		}
		standby := pods[1-writer]
		standby.answers("/metrics", "\nwalrill_standby 1")
		pods[writer].stop()
		standby.answers("/metrics", "\nwalrill_host_alive 1")
		start(pods[writer])
	}
	shop.order("spoons")
}
