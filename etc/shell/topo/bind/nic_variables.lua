-- The variables that make communication libraries use certain NICs.

local import = ...
local system = import("system")

return function(root, nics)
    local values = {}
    local function add(name, value)
        values[name] = values[name] and values[name] .. "," .. value or value
    end
    -- libfabric's variables take one device. To NCCL a leading "=" means whole names, not prefixes.
    for _, nic in ipairs(nics) do
        local folder = root .. "/sys/bus/pci/devices/" .. nic.pci
        local cxi = system.list(folder .. "/cxi")[1]
        if cxi then
            values.FI_CXI_DEVICE_NAME = values.FI_CXI_DEVICE_NAME or cxi
        elseif system.list(folder .. "/infiniband")[1] then
            add("UCX_NET_DEVICES", nic.name .. ":1")
            add("NCCL_IB_HCA", (values.NCCL_IB_HCA and "" or "=") .. nic.name)
            values.FI_VERBS_DEVICE_NAME = values.FI_VERBS_DEVICE_NAME or nic.name
        else
            add("UCX_NET_DEVICES", nic.name)
            add("NCCL_SOCKET_IFNAME", (values.NCCL_SOCKET_IFNAME and "" or "=") .. nic.name)
            values.FI_TCP_IFACE = values.FI_TCP_IFACE or nic.name
        end
    end
    return values
end
