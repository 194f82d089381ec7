//go:build cuda

package cudadriver

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/ringbus/ringbus/gpu"
)

// throttles are the reasons for low clocks that cost speed. Being idle, or set low on purpose, is not one.
var throttles = []struct {
	bits uint64
	name string
}{
	{nvml.ClocksThrottleReasonSwPowerCap, "power cap"},
	{nvml.ClocksThrottleReasonSwThermalSlowdown | nvml.ClocksThrottleReasonHwThermalSlowdown, "temperature"},
	{nvml.ClocksThrottleReasonHwPowerBrakeSlowdown, "power brake"},
	{nvml.ClocksThrottleReasonHwSlowdown, "hardware"},
}

// openSensors finds a device by its place on the bus, because NVML numbers devices otherwise than CUDA does.
func openSensors(ordinal int) (nvml.Device, error) {
	d, err := describe(ordinal)
	if err != nil {
		return nil, err
	}
	bus, err := busID(d.id)
	if err != nil {
		return nil, failed("finding "+d.Name+" on the bus", err)
	}
	switch result := nvml.Init(); result {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return nil, errors.New("libnvidia-ml.so.1 is not installed, or the container lacks the driver capability utility")
	default:
		return nil, fmt.Errorf("starting NVML: %w", result)
	}
	sensors, result := nvml.DeviceGetHandleByPciBusId(bus)
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("NVML does not find %s at %s: %w", d.Name, bus, result)
	}
	return sensors, nil
}

func readSensors(d nvml.Device) (r gpu.Readings, err error) {
	if memory, result := d.GetMemoryInfo(); result == nvml.SUCCESS {
		r.MemoryUsedBytes, r.MemoryTotalBytes = &memory.Used, &memory.Total
	} else if result == nvml.ERROR_GPU_IS_LOST {
		return r, result
	}
	r.TemperatureCelsius = scaled(1)(d.GetTemperature(nvml.TEMPERATURE_GPU))
	r.SlowdownCelsius = scaled(1)(d.GetTemperatureThreshold(nvml.TEMPERATURE_THRESHOLD_SLOWDOWN))
	r.PowerWatts, r.PowerLimitWatts = scaled(1000)(d.GetPowerUsage()), scaled(1000)(d.GetEnforcedPowerLimit())
	rates, result := d.GetUtilizationRates()
	r.Utilization = scaled(100)(rates.Gpu, result)
	r.CorrectedErrors = present(d.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.VOLATILE_ECC))
	r.UncorrectedErrors = present(d.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC))
	if reasons := present(d.GetCurrentClocksThrottleReasons()); reasons != nil {
		r.Throttling = []string{}
		for _, t := range throttles {
			if *reasons&t.bits != 0 {
				r.Throttling = append(r.Throttling, t.name)
			}
		}
	}
	return r, nil
}

func present[T uint64 | float64](value T, result nvml.Return) *T {
	if result != nvml.SUCCESS {
		return nil
	}
	return &value
}

func scaled(divisor float64) func(uint32, nvml.Return) *float64 {
	return func(value uint32, result nvml.Return) *float64 { return present(float64(value)/divisor, result) }
}
