package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	repository = os.DirFS("../..")

	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // a colon makes it a URL
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	namedTest   = regexp.MustCompile("`(Test[A-Z]\\w*)`")
	namedFolder = regexp.MustCompile("`((?:pkg|cmd|tests)/[\\w/.]*)`")
	testFunc    = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
)

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := fs.ReadFile(repository, file)
	require.NoError(t, err)
	return string(data)
}

// pages returns the text of every page without its code blocks, by path.
func pages(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		files, err := fs.Glob(repository, pattern)
		require.NoError(t, err)
		require.NotEmpty(t, files)
		for _, file := range files {
			texts[file] = codeBlock.ReplaceAllString(read(t, file), "")
		}
	}
	return texts
}

// captures returns what the first group of a pattern matches, all through a text.
func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors returns the anchors that GitHub gives to a page's headings.
func anchors(page string) (found []string) {
	for _, title := range captures(heading, page) {
		found = append(found, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	all, inReadme := pages(t), map[string]bool{"README.md": true}
	for page, text := range all {
		for _, target := range captures(link, text) {
			file, anchor, hasAnchor := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(page)
			}
			file = path.Join(path.Dir(page), file)
			_, err := fs.Stat(repository, file)
			if assert.NoError(t, err, "%s links to %s", page, target) && hasAnchor {
				assert.Contains(t, anchors(all[file]), anchor, "%s links to %s", page, target)
			}
			if page == "README.md" {
				inReadme[file] = true
			}
		}
	}
	for page := range all {
		assert.True(t, inReadme[page], "README.md does not link to %s", page)
	}
}

func TestNamedTestsAndFoldersExist(t *testing.T) {
	tests := map[string]bool{}
	for _, root := range []string{"cmd", "pkg", "tests"} {
		require.NoError(t, fs.WalkDir(repository, root, func(file string, _ fs.DirEntry, err error) error {
			if err == nil && strings.HasSuffix(file, "_test.go") {
				for _, name := range captures(testFunc, read(t, file)) {
					tests[name] = true
				}
			}
			return err
		}))
	}
	all := pages(t)
	require.Regexp(t, namedTest, all["docs/guarantees.md"])
	require.Regexp(t, namedFolder, all["docs/architecture.md"])
	for page, text := range all {
		for _, name := range captures(namedTest, text) {
			assert.True(t, tests[name], "%s names %s, which does not exist", page, name)
		}
		for _, folder := range captures(namedFolder, text) {
			_, err := fs.Stat(repository, path.Clean(folder))
			assert.NoError(t, err, "%s names %s", page, folder)
		}
	}
}
