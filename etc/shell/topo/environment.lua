-- The variables that this plugin owns in a job's environment.

local environment = {
    -- What the job was granted here. It also marks an environment as one that we have changed.
    GRANT = "FLUX_TOPO_GRANT",
    -- Masks that match no device. An empty mask matches all of them in some runtimes.
    NONE = {CUDA_VISIBLE_DEVICES = "-1", ROCR_VISIBLE_DEVICES = "-1", ZE_AFFINITY_MASK = "9999"},
    MASKS = {
        "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
        "ZE_AFFINITY_MASK",
    },
    FACTS = {"FLUX_TOPO_CORES", "FLUX_TOPO_NUMA", "FLUX_TOPO_PCI", "FLUX_TOPO_NIC"},
}

-- Gives `target` (shell or task) the `values`, and removes each of `names` that has none.
function environment.apply(target, names, values)
    for _, name in ipairs(names) do
        if not values[name] then
            target.unsetenv(name)
        end
    end
    for name, value in pairs(values) do
        assert(target.setenv(name, value))
    end
end

return environment
