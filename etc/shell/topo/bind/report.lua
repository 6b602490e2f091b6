-- The table that `-o topo.report` prints.

local import = ...
local idset = import("idset")

local HEADINGS = {"TASK", "HOST", "CORES", "DOMAIN", "GPU", "ADDRESS", "NIC"}

local function gpu_ids(view, gpus)
    local ids, used = {}, {}
    for _, gpu in ipairs(gpus) do
        used[gpu] = (used[gpu] or 0) + 1
        ids[#ids + 1] = (view.gpu_ids[gpu] or gpu.ids)[used[gpu]]
    end
    return ids[1] and table.concat(ids, ",")
end

local function domains(class, cores)
    local list, seen = {}, {}
    for _, core in ipairs(cores) do
        local domain = class.domain_of[core]
        if domain and not seen[domain] then
            list[#list + 1], seen[domain] = domain - 1, true
        end
    end
    table.sort(list)
    return list[1] and idset.encode(list)
end

local report = {}

function report.print(job, view, tasks)
    local rows, widths = {HEADINGS}, {}
    for t, id in ipairs(idset.parse(job.taskids)) do
        local its = tasks[t]
        rows[t + 1] = {
            tostring(id), job.host, its.facts.FLUX_TOPO_CORES, domains(view.class, its.cores) or "-",
            gpu_ids(view, its.gpus) or "-", its.facts.FLUX_TOPO_PCI or "-", its.facts.FLUX_TOPO_NIC or "-",
        }
    end
    for _, row in ipairs(rows) do
        for i, cell in ipairs(row) do
            widths[i] = math.max(widths[i] or 0, #cell)
        end
    end
    -- Each node prints its own rows, and the first one the headings.
    for r = job.shell_rank == 0 and 1 or 2, #rows do
        local cells = {}
        for i, cell in ipairs(rows[r]) do
            cells[i] = cell .. (" "):rep(i < #HEADINGS and widths[i] - #cell or 0)
        end
        shell.log(table.concat(cells, "  "))
    end
end

return report
