package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodeclass "sigs.k8s.io/karpenter/pkg/test/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// machines is the folder with one file for each running machine: its NodeClaim at launch, as JSON.
// The lab's kubelets register a Node for each file.
const machines = "karpenter-machines"

// fileCloud is a cloud provider that a test steers through the tags of its node class:
//
//	image    what a machine is launched with. A machine with another image is drifted.
//	soldOut  the instance types that have no capacity, with commas between them.
type fileCloud struct {
	kube client.Client
}

func (c *fileCloud) Name() string { return "lab" }

func (c *fileCloud) RepairPolicies() []cloudprovider.RepairPolicy { return nil }

func (c *fileCloud) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&nodeclass.TestNodeClass{}}
}

func (c *fileCloud) GetInstanceTypes(context.Context, *v1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return instanceTypes(), nil
}

// Create launches the cheapest machine that meets the claim's requirements and holds its requests.
func (c *fileCloud) Create(ctx context.Context, claim *v1.NodeClaim) (*v1.NodeClaim, error) {
	tags, err := c.tagsOf(ctx, claim)
	if err != nil {
		return nil, cloudprovider.NewNodeClassNotReadyError(err)
	}
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	for _, kind := range instanceTypes() {
		offers := kind.Offerings.Compatible(wanted)
		if len(offers) == 0 || kind.Requirements.Intersects(wanted) != nil ||
			!resources.Fits(claim.Spec.Resources.Requests, kind.Allocatable()) ||
			slices.Contains(strings.Split(tags["soldOut"], ","), kind.Name) {
			continue
		}
		offer := offers.Cheapest()
		launched := &v1.NodeClaim{Status: v1.NodeClaimStatus{
			ProviderID:  fmt.Sprintf("aws:///%s/i-0%016x", offer.Zone(), rand.Uint64()),
			ImageID:     tags["image"],
			Capacity:    kind.Capacity,
			Allocatable: kind.Allocatable(),
		}}
		launched.Name = claim.Name
		launched.Labels = map[string]string{
			corev1.LabelInstanceTypeStable: kind.Name,
			corev1.LabelArchStable:         "amd64",
			corev1.LabelOSStable:           "linux",
			corev1.LabelTopologyZone:       offer.Zone(),
			v1.CapacityTypeLabelKey:        offer.CapacityType(),
		}
		file := fileOf(launched.Status.ProviderID)
		lo.Must0(os.WriteFile(file+".part", lo.Must(json.Marshal(launched)), 0o600))
		return launched, os.Rename(file+".part", file)
	}
	return nil, cloudprovider.NewInsufficientCapacityError(errors.New("no instance type that fits has capacity"))
}

func (c *fileCloud) Delete(_ context.Context, claim *v1.NodeClaim) error {
	// The machine stops at once, so it is also reported as gone at once.
	_ = os.Remove(fileOf(claim.Status.ProviderID))
	return cloudprovider.NewNodeClaimNotFoundError(errors.New("the machine is terminated"))
}

func (c *fileCloud) Get(_ context.Context, providerID string) (*v1.NodeClaim, error) {
	text, err := os.ReadFile(fileOf(providerID))
	if err != nil {
		return nil, cloudprovider.NewNodeClaimNotFoundError(err)
	}
	claim := &v1.NodeClaim{}
	return claim, json.Unmarshal(text, claim)
}

func (c *fileCloud) List(ctx context.Context) ([]*v1.NodeClaim, error) {
	files, err := filepath.Glob(fileOf("*"))
	return lo.FilterMap(files, func(file string, _ int) (*v1.NodeClaim, bool) {
		claim, err := c.Get(ctx, strings.TrimSuffix(file, ".json"))
		return claim, err == nil
	}), err
}

func (c *fileCloud) IsDrifted(ctx context.Context, claim *v1.NodeClaim) (cloudprovider.DriftReason, error) {
	tags, err := c.tagsOf(ctx, claim)
	if err != nil || tags["image"] == claim.Status.ImageID {
		return "", err
	}
	return "ImageDrift", nil
}

func (c *fileCloud) tagsOf(ctx context.Context, claim *v1.NodeClaim) (map[string]string, error) {
	class := &nodeclass.TestNodeClass{}
	err := c.kube.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, class)
	return class.Spec.Tags, err
}

func fileOf(providerID string) string {
	return filepath.Join(machines, path.Base(providerID)+".json")
}

// instanceTypes lists the types, cheapest first. Zone a is cheaper than zone b, so a machine is in
// zone b only if something asks for that.
func instanceTypes() []*cloudprovider.InstanceType {
	in := func(key string, values ...string) *scheduling.Requirement {
		return scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values...)
	}
	zones := []string{"eu-west-1a", "eu-west-1b"}
	return lo.Map([]string{"small", "medium", "large"}, func(name string, size int) *cloudprovider.InstanceType {
		cores := int64(2 << size)
		return &cloudprovider.InstanceType{
			Name: name,
			Requirements: scheduling.NewRequirements(
				in(corev1.LabelInstanceTypeStable, name),
				in(corev1.LabelArchStable, "amd64"),
				in(corev1.LabelOSStable, "linux"),
				in(corev1.LabelTopologyZone, zones...),
				in(v1.CapacityTypeLabelKey, v1.CapacityTypeOnDemand),
			),
			Offerings: lo.Map(zones, func(zone string, place int) *cloudprovider.Offering {
				return &cloudprovider.Offering{
					Requirements: scheduling.NewRequirements(
						in(corev1.LabelTopologyZone, zone),
						in(v1.CapacityTypeLabelKey, v1.CapacityTypeOnDemand),
					),
					Price:     float64(cores) + float64(place)/10,
					Available: true,
				}
			}),
			Capacity: corev1.ResourceList{
				corev1.ResourceCPU:    *resource.NewQuantity(cores, resource.DecimalSI),
				corev1.ResourceMemory: *resource.NewQuantity(cores<<32, resource.BinarySI),
				corev1.ResourcePods:   resource.MustParse("110"),
			},
			Overhead: &cloudprovider.InstanceTypeOverhead{},
		}
	})
}
