// A thread in each worker process, which acts while the main one is blocked. Nothing imports this file.
import { Socket } from 'node:net'
import { parentPort, workerData } from 'node:worker_threads'
import { endProcess, tellServer, watchdogDescriptor } from '../wire/watchdog.js'

const maxBytes: number = workerData
const megabyte = 2 ** 20
const intervalMs = Number.isFinite(maxBytes) ? 25 : 500

// The system closes the server's end however the server dies.
new Socket({ fd: watchdogDescriptor, readable: true, writable: false })
  .on('error', () => {})
  .on('close', () => endProcess())
  .resume()

let reportedBytes = 0

function checkMemory(): void {
  const residentBytes = process.memoryUsage.rss()
  if (residentBytes > maxBytes) {
    const [used, max] = [residentBytes, maxBytes].map((bytes) => Math.ceil(bytes / megabyte))
    const exitCause = `It used ${used} MiB of memory, over maxWorkerMemory (${max} MiB).`
    endProcess({ kind: 'memory', exitCause })
  }
  if (Math.abs(residentBytes - reportedBytes) < megabyte) return
  reportedBytes = residentBytes
  tellServer({ residentBytes })
}

checkMemory()
setInterval(checkMemory, intervalMs)
parentPort?.postMessage('watching')
