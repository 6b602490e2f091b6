-- The job shell's initrc in an instance that has flux-topo only through its environment.
-- FLUX_SHELL_RC_PATH counts only when it is in the job's, so alone it would miss some jobs.

local stock = assert(os.getenv("FLUX_TOPO_STOCK_INITRC"))

-- Flux's helpers have already looked for lua.d beside this file.
shell.rcpath = stock:match("^(.*)/")
package.loaded["flux.shell"] = nil
require("flux.shell")

source_if_exists(stock)
if package.loaded["flux-topo"] then -- Compiling it twice would cost every job.
    return
end

-- The start-up task adds the lines that load the plugin.
