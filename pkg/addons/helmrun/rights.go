package helmrun

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport"

	"quorate.dev/quorate/pkg/addons/helmchart"
)

// rights keeps requests within what all of a Job's authors may do.
//
// The first author makes each request, after the others have made it as a dry run. Unlike an access
// review, that also meets admission, and the check that nobody grants a role which they lack.
type rights struct {
	authors helmchart.Authors
	// refused is set once a request has been forbidden. Helm does not always keep the type of an error.
	refused atomic.Bool
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (r *rights) wrap(next http.RoundTripper) http.RoundTripper {
	if len(r.authors) == 0 {
		return next
	}
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := r.send(next, request)
		if err == nil && response.StatusCode == http.StatusForbidden {
			r.refused.Store(true)
		}
		return response, err
	})
}

func (r *rights) send(next http.RoundTripper, request *http.Request) (_ *http.Response, err error) {
	var body []byte
	if request.Body != nil {
		body, err = io.ReadAll(request.Body)
		if _ = request.Body.Close(); err != nil {
			return nil, err
		}
	}
	var others []string
	for _, a := range r.authors[1:] {
		response, err := as(a, nil, next).RoundTrip(dryRun(request, body))
		if err != nil || response.StatusCode >= http.StatusMultipleChoices {
			return response, err
		}
		_ = response.Body.Close()
		others = append(others, a.Line())
	}
	return as(r.authors[0], others, next).RoundTrip(withBody(request, body))
}

// as impersonates an author. Admission adds the others to the authors of what is written, such as a record or another HelmChart.
func as(a helmchart.Author, others []string, next http.RoundTripper) http.RoundTripper {
	extra := map[string][]string{}
	maps.Copy(extra, a.Extra)
	extra[helmchart.AnnotationAuthors] = others
	return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: a.Username, Groups: a.Groups, Extra: extra}, next)
}

func dryRun(request *http.Request, body []byte) *http.Request {
	if request.Method == http.MethodDelete { // the options in its body would override those in the query
		body = nil
	}
	trial := withBody(request, body)
	if request.Method != http.MethodGet {
		query := trial.URL.Query()
		query.Set("dryRun", metav1.DryRunAll)
		trial.URL.RawQuery = query.Encode()
	}
	return trial
}

func withBody(request *http.Request, body []byte) *http.Request {
	clone := request.Clone(request.Context())
	clone.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	clone.Body, _ = clone.GetBody() // which does not fail
	clone.ContentLength = int64(len(body))
	return clone
}
