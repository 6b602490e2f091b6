-- The variables that make communication libraries use certain NICs, which bind/nics has chosen.

local import = ...
local system = import("system")

local AMAZON, IWARP = "0x1d0f", "4:"
local warned

return function(root, nics)
    local values = {}
    local function add(name, value, first)
        values[name] = (values[name] and values[name] .. "," or first or "") .. value
    end
    -- To NCCL a leading "=" means whole names. libfabric's verbs and tcp providers take one name.
    for _, nic in ipairs(nics) do
        local folder = root .. "/sys/bus/pci/devices/" .. nic.pci
        local cxi = system.list(folder .. "/cxi")[1]
        if cxi then
            add("FI_CXI_DEVICE_NAME", cxi)
        elseif not nic.port then
            add("UCX_NET_DEVICES", nic.name)
            add("NCCL_SOCKET_IFNAME", nic.name, "=")
            values.FI_TCP_IFACE = values.FI_TCP_IFACE or nic.name
        elseif system.word(folder .. "/vendor") == AMAZON then -- NCCL reaches it through libfabric.
            add("FI_EFA_IFACE", nic.name)
        else
            values.FI_VERBS_DEVICE_NAME = values.FI_VERBS_DEVICE_NAME or nic.name
            -- Neither UCX nor NCCL can use an iWARP device.
            if system.word(folder .. "/infiniband/" .. nic.name .. "/node_type") ~= IWARP then
                add("UCX_NET_DEVICES", nic.name .. ":" .. nic.port)
                add("NCCL_IB_HCA", nic.name, "=")
            end
        end
    end
    if not nics[1] and not warned and import("job/grant").of(import("job/shell").current()).class.nics[1] then
        import("check/warnings").say("no NIC of the job's fabric is up, so no NIC variable is set")
        warned = true
    end
    return values
end
