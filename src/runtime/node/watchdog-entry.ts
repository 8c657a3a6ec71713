// A thread in each worker process, which acts while the main one is blocked. Nothing imports this file.
import { Socket } from 'node:net'
import { parentPort, workerData } from 'node:worker_threads'
import { lifelineDescriptor } from '../wire/vital-signs.js'
import { endProcess, tellServer } from './lifeline.js'

const mostBytes: number = workerData
const megabyte = 2 ** 20
const lookEveryMs = Number.isFinite(mostBytes) ? 25 : 500

// The system closes the server's end however the server dies.
new Socket({ fd: lifelineDescriptor, readable: true, writable: false })
  .on('error', () => {})
  .on('close', () => endProcess())
  .resume()

let reportedBytes = 0

function look(): void {
  const residentBytes = process.memoryUsage.rss()
  if (residentBytes > mostBytes) {
    const [used, most] = [residentBytes, mostBytes].map((bytes) => Math.ceil(bytes / megabyte))
    const lastWords = `It used ${used} MiB of memory, over maxWorkerMemory (${most} MiB).`
    endProcess({ kind: 'memory', lastWords })
  }
  if (Math.abs(residentBytes - reportedBytes) < megabyte) return
  reportedBytes = residentBytes
  tellServer({ residentBytes })
}

look()
setInterval(look, lookEveryMs)
parentPort?.postMessage('watching')
