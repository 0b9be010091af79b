import com.basho.riak.client.api.RiakClient;
import com.basho.riak.client.api.commands.datatypes.CounterUpdate;
import com.basho.riak.client.api.commands.datatypes.UpdateCounter;
import com.basho.riak.client.api.commands.kv.FetchValue;
import com.basho.riak.client.core.RiakCluster;
import com.basho.riak.client.core.RiakNode;
import com.basho.riak.client.core.query.Location;
import com.basho.riak.client.core.query.Namespace;
import java.util.ArrayList;
import java.util.List;

/** Counts on the nodes at the given ports, never retrying, until b/stop exists. Prints how far. */
public class RiakSwitchover {
    public static void main(String[] ports) throws Exception {
        List<RiakNode> nodes = new ArrayList<>();
        for (String port : ports) {
            RiakNode.Builder node = new RiakNode.Builder().withRemoteAddress("127.0.0.1");
            nodes.add(node.withRemotePort(Integer.parseInt(port)).build());
        }
        RiakCluster cluster = new RiakCluster.Builder(nodes).withExecutionAttempts(1).build();
        cluster.start();
        RiakClient client = new RiakClient(cluster);
        Location counter = new Location(new Namespace("counters", "c"), "k");
        FetchValue stop = new FetchValue.Builder(new Location(new Namespace("b"), "stop")).build();
        long count = 0;
        try {
            for (; client.execute(stop).isNotFound(); count++) {
                client.execute(new UpdateCounter.Builder(counter, new CounterUpdate(1)).build());
            }
        } finally {
            cluster.shutdown();
        }
        System.out.println(count);
        System.exit(0);
    }
}
