package deploy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/testing/testenv"
)

// An image is what the Dockerfile says, with its program built on this machine.
type image struct {
	program string
	cmd     []string
	user    int
}

// instruction returns the arguments of the Dockerfile's last instruction of a kind.
func instruction(t *testing.T, kind string) string {
	all := regexp.MustCompile(`(?m)^`+kind+` (.*)$`).FindAllStringSubmatch(read(t, "Dockerfile"), -1)
	if all == nil {
		t.Fatalf("the Dockerfile has no %s", kind)
	}
	return all[len(all)-1][1]
}

// sharedDir is t.TempDir for a program that runs as another user.
func sharedDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "walrill-deploy-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	return dir
}

// buildImage runs the Dockerfile's first RUN. Its ENV would have every package
// compiled again, so that counts only with -long.
func buildImage(t *testing.T) (i image) {
	root, dockerfile := sharedDir(t), read(t, "Dockerfile")
	find := func(pattern string) string { return regexp.MustCompile(pattern).FindString(dockerfile) + "\n" }
	script := find(`MODULE=\..*`)
	if testenv.Rounds(0, 1) == 1 {
		script += "export " + find(`CGO_ENABLED=.*`)
	}
	script += strings.ReplaceAll(find(`(?m)^ +go (.*\\\n)*.*`), "/image/", root+"/")
	build := exec.CommandContext(t.Context(), "sh", "-c", script)
	build.Dir = ".."
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	if !strings.Contains(read(t, root+"/usr/share/doc/walrill/THIRD_PARTY_LICENSES"), "==== github.com/spf13/cobra: LICENSE") {
		t.Error("the image lacks its dependencies' licences")
	}
	var entrypoint []string
	must(t, json.Unmarshal([]byte(instruction(t, "ENTRYPOINT")), &entrypoint))
	must(t, json.Unmarshal([]byte(instruction(t, "CMD")), &i.cmd))
	user, _, _ := strings.Cut(instruction(t, "USER"), ":")
	if i.user, _ = strconv.Atoi(user); i.user == 0 {
		t.Fatalf("the image runs as %s", user)
	}
	version := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, "../go.mod"))[1]
	if !strings.Contains(dockerfile, " golang:"+version+" ") {
		t.Errorf("the Dockerfile does not build with Go %s", version)
	}
	i.program = filepath.Join(root, entrypoint[0])
	return i
}

// A container is a process that has only the environment and the files that it is
// given, under a folder that stands for its root. As root, a test runs it as the
// image's user, who may write only to the volumes.
type container struct {
	t     *testing.T
	image image
	root  string
	env   []string
	// paths turns those in the container, and its port, into this machine's.
	paths *strings.Replacer

	process *exec.Cmd
	url     string
}

func (i image) container(t *testing.T, env []string, volumes []string, files map[string]string) *container {
	c := &container{t: t, image: i, root: sharedDir(t)}
	c.env = append([]string{"TMPDIR=" + c.root + "/tmp"}, env...)
	c.paths = strings.NewReplacer("/var/lib/", c.root+"/var/lib/", "/etc/", c.root+"/etc/", "0.0.0.0:"+instruction(t, "EXPOSE"), "127.0.0.1:0")
	for _, volume := range volumes {
		must(t, os.MkdirAll(c.root+volume, 0o755))
		if os.Geteuid() == 0 {
			must(t, os.Chown(c.root+volume, i.user, i.user))
		}
	}
	for path, text := range files {
		must(t, os.MkdirAll(filepath.Dir(c.root+path), 0o755))
		must(t, os.WriteFile(c.root+path, []byte(c.paths.Replace(text)), 0o444))
	}
	return c
}

func (c *container) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), c.image.program)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, c.paths.Replace(arg))
	}
	cmd.Env, cmd.Dir = c.env, c.root+instruction(c.t, "WORKDIR")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(c.image.user), Gid: uint32(c.image.user)}}
	}
	return cmd
}

// exec runs a second process in the container, and returns what it printed.
func (c *container) exec(args ...string) string {
	c.t.Helper()
	out, err := c.command(args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("walrill %s: %v\n%s", args, err, out)
	}
	return string(out)
}

// start returns once the container listens.
func (c *container) start(args ...string) {
	log, err := os.Create(filepath.Join(c.t.TempDir(), "log"))
	must(c.t, err)
	defer log.Close()
	process := c.command(args...)
	c.process, process.Stderr = process, log
	must(c.t, process.Start())
	c.t.Cleanup(func() {
		if _ = process.Wait(); c.t.Failed() { // the test's end has killed it
			c.t.Log(read(c.t, log.Name()))
		}
	})
	serving := regexp.MustCompile(`status page.*(http://127\.0\.0\.1:\d+)`)
	eventually(c.t, "the container listens", func() bool { return serving.MatchString(read(c.t, log.Name())) })
	c.url = serving.FindStringSubmatch(read(c.t, log.Name()))[1]
}

// stop does what an engine does, and wants a clean exit.
func (c *container) stop() {
	c.t.Helper()
	must(c.t, c.process.Process.Signal(syscall.SIGTERM))
	must(c.t, c.process.Wait())
}

// answers waits until a path gives 200 and that text.
func (c *container) answers(path, text string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("%s answers %q", path, text), func() bool { return strings.Contains(c.get(path), text) })
}

// get returns "200" and the body, or else nothing.
func (c *container) get(path string) string {
	response, err := http.Get(c.url + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return "200 " + string(body)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}
