// The Network port: ordered, reliable frames between two processes, until the socket closes.

export interface SocketListener {
  onFrame(frame: Uint8Array): void;
  /** Called once, whichever side closed. No frame follows it. */
  onClose(): void;
}

export interface Socket {
  /** Must be called before the first await after the socket is handed over. */
  attach(listener: SocketListener): void;
  /** `onWritten` is called when the frame has left this process, or never if the socket closes. */
  send(frame: Uint8Array, onWritten?: () => void): void;
  /** Bytes that were sent and have not yet left this process. */
  readonly bufferedBytes: number;
  /** The peer is known to have gone, though `onClose` is yet to come. Nothing sent now arrives. */
  readonly isClosing?: boolean;
  /** Lifts the small limit on frames that holds until the peer has proved itself. */
  trust(): void;
  pause(): void;
  resume(): void;
  /** Closes after what was sent has been delivered. */
  end(): void;
  destroy(): void;
}

export interface Listener {
  /** What peers pass to `dial`. */
  address: string;
  close(): Promise<void>;
}

export interface Network {
  listen(onSocket: (socket: Socket) => void): Promise<Listener>;
  /** Rejects with an error whose `code` is `'ECONNREFUSED'` if nothing listens there. */
  dial(address: string): Promise<Socket>;
}
