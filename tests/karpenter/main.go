// Command lab-karpenter runs Karpenter's own controllers against the lab's API server, with a cloud
// whose machines are files. It takes Karpenter's flags, and listens on no port.
package main

import (
	"context"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/karpenter/pkg/apis"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	nodeclass "sigs.k8s.io/karpenter/pkg/test/v1alpha1"
)

func main() {
	ctrl.SetLogger(zap.New())
	ctx := injection.WithOptionsOrDie(context.Background(), options.Injectables...)
	config := lo.Must(clientcmd.BuildConfigFromFlags("", "admin.kubeconfig"))
	config.QPS = -1
	installDefinitions(ctx, config)

	// Karpenter's operator package is not used, because it listens on every address of the computer.
	manager := lo.Must(ctrl.NewManager(config, ctrl.Options{
		BaseContext: func() context.Context { return ctx },
		Metrics:     metricsserver.Options{BindAddress: "0"},
	}))
	addIndexes(ctx, manager.GetFieldIndexer())

	kube, now := manager.GetClient(), clock.RealClock{}
	cloud := &fileCloud{kube: kube}
	recorder := events.NewRecorder(manager.GetEventRecorderFor("karpenter"))
	cluster := state.NewCluster(now, kube, cloud)
	store := nodeoverlay.NewInstanceTypeStore()
	for _, each := range controllers.NewControllers(ctx, manager, now, kube, recorder, cloud, cloud, cluster, store) {
		lo.Must0(each.Register(ctx, manager))
	}
	lo.Must0(manager.Start(ctx))
}

// installDefinitions creates the CRDs that the library exports, and waits until each is served.
func installDefinitions(ctx context.Context, config *rest.Config) {
	api := lo.Must(apiextensions.NewForConfig(config))
	for _, definition := range append(apis.CRDs, nodeclass.CRDs...) {
		_, err := api.ApiextensionsV1().CustomResourceDefinitions().Create(ctx, definition, metav1.CreateOptions{})
		lo.Must0(client.IgnoreAlreadyExists(err))
		version := definition.Spec.Group + "/" + definition.Spec.Versions[0].Name
		isIt := func(resource metav1.APIResource) bool { return resource.Name == definition.Spec.Names.Plural }
		for {
			served, err := api.Discovery().ServerResourcesForGroupVersion(version)
			if err == nil && lo.SomeBy(served.APIResources, isIt) {
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// addIndexes indexes the fields by which the controllers list objects.
func addIndexes(ctx context.Context, indexer client.FieldIndexer) {
	index := func(kind client.Object, field string) {
		lo.Must0(indexer.IndexField(ctx, kind, field, func(object client.Object) []string {
			fields := lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(object))
			value, _, _ := unstructured.NestedString(fields, strings.Split(field, ".")...)
			return []string{value}
		}))
	}
	index(&corev1.Pod{}, "spec.nodeName")
	index(&corev1.Node{}, "spec.providerID")
	index(&storagev1.VolumeAttachment{}, "spec.nodeName")
	index(&v1.NodeClaim{}, "status.providerID")
	for _, part := range []string{"group", "kind", "name"} {
		index(&v1.NodeClaim{}, "spec.nodeClassRef."+part)
		index(&v1.NodePool{}, "spec.template.spec.nodeClassRef."+part)
	}
}
