-- Sends the requests in FOLDER/0.http, 1.http and so on in turn, and prints the figures as JSON.
-- Arguments: FOLDER, the number of requests, and "timed" to note when each response comes.
local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds; long nanoseconds; } moment;
  int clock_gettime(int clock, moment *result);
]])

local threads = {}
function setup(thread) table.insert(threads, thread) end

function init(args)
  local requests, sent = {}, 0
  for position = 1, tonumber(args[2]) do
    local file = assert(io.open(args[1] .. "/" .. (position - 1) .. ".http", "rb"))
    requests[position] = file:read("*a")
    file:close()
  end
  -- wrk stays out of Lua while it runs, unless `request` or `response` exists.
  if #requests == 1 then
    wrk.format = function() return requests[1] end
  else
    request = function()
      sent = sent + 1
      return requests[sent % #requests + 1]
    end
  end
  times = {}
  if args[3] == "timed" then
    local moment, monotonic = ffi.new("moment"), 1
    local function now()
      ffi.C.clock_gettime(monotonic, moment)
      return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
    end
    local start = now()
    response = function(status)
      if status == 200 then times[#times + 1] = now() - start end
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"seconds":%f,"refused":%d,"broken":%d,"p50":%f,"p99":%f,"times":[%s]}',
    summary.requests,
    summary.duration / 1e6,
    errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1000,
    latency:percentile(99) / 1000,
    table.concat(threads[1]:get("times"), ",")
  ))
end
